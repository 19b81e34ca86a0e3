//! An image file: named roots, a graph, and Julia's own serialization of the graph's other objects.

use super::background_writer::BackgroundWriter;
use super::container::{self, Container};
use super::segment::{Input, Kind, Segment};
use crate::error::corrupt_graph;
use anyhow::{Context, Result};
use std::io::{self, Seek, Write};

const IMAGE: container::Kind = container::Kind { tag: *b"IMAG", version: 3, name: "an image" };

/// Writes an image while its graph is being saved.
pub struct ImageWriter<W: Send + 'static> {
    data: BackgroundWriter<container::Writer<W, 4>>,
    heads: Vec<Vec<u8>>,
}

impl<W: Write + Seek + Send + 'static> ImageWriter<W> {
    pub fn new(output: W, roots: &[&str]) -> io::Result<Self> {
        let mut file = container::Writer::new(&IMAGE, output)?;
        file.write(&postcard::to_vec(roots).expect("a vector grows"))?;
        file.end_section();
        Ok(Self { data: BackgroundWriter::new(file, container::Writer::write), heads: Vec::new() })
    }

    /// Takes the segments' next data, and leaves an empty buffer.
    pub fn add_data(&mut self, data: &mut Vec<u8>) -> io::Result<()> {
        self.data.push(data)
    }

    pub fn add_head(&mut self, head: Vec<u8>) {
        self.heads.push(head);
    }

    /// `julia` is the stream of the external nodes.
    pub fn finish(self, julia: &[u8]) -> io::Result<W> {
        let mut file = self.data.finish()?;
        file.end_section();
        file.write(julia)?;
        file.end_section();
        self.heads.iter().try_for_each(|head| file.write(head))?;
        file.end_section();
        file.finish()
    }
}

/// An image whose checksums are verified.
pub struct Image<'a> {
    pub version: u32,
    /// The names of the first segment's roots.
    pub roots: Vec<&'a str>,
    pub graph: Input<'a>,
    /// Empty unless the graph has external nodes.
    pub julia: &'a [u8],
}

/// How many nodes of one kind an image has, and their bytes in the file.
pub struct KindStatistics {
    pub kind: Kind,
    pub count: usize,
    pub bytes: usize,
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let container = Container::parse(&IMAGE, file)?;
        let data = container.get_section(file, 1)?;
        let graph = match container.version {
            1 => Input::from_interleaved(data),
            _ => Input::from_sections(container.get_section(file, 3)?, data),
        };
        Ok(Self {
            version: container.version,
            roots: postcard::from_bytes(container.get_section(file, 0)?)
                .with_context(|| corrupt_graph!("the root names cannot be decoded"))?,
            graph,
            julia: container.get_section(file, 2)?,
        })
    }

    /// Whether [`Self::julia`] has the external nodes of each segment together, and not in depth-first order.
    pub fn has_batches(&self) -> bool {
        self.version <= 2
    }

    pub fn compute_statistics(&self) -> Result<Vec<KindStatistics>> {
        let (mut rest, mut kinds, mut statistics) = (self.graph, Vec::new(), Vec::new());
        while !rest.is_empty() {
            let segment = Segment::parse_next(&mut rest, &mut kinds)?;
            statistics.extend(segment.head.kinds.iter().map(|kind| KindStatistics {
                kind: kind.clone(),
                count: 0,
                bytes: 0,
            }));
            for run in segment.runs(&kinds) {
                let entry = &mut statistics[run.shape.kind as usize];
                entry.count += run.count;
                entry.bytes += run.data.len();
            }
        }
        Ok(statistics)
    }
}
