//! Writes a segment's head and shapes.

use super::{Head, Shape};

/// A segment that is being written. Its data is the nodes' bytes and words, which the caller appends.
#[derive(Default)]
pub struct Builder {
    pub head: Head,
    shapes: Vec<u8>,
    pub(super) run: Option<(Shape, usize)>,
}

impl Builder {
    #[inline]
    pub fn add_node(&mut self, shape: Shape) {
        self.head.node_count += 1;
        match &mut self.run {
            Some((current, count)) if *current == shape => *count += 1,
            _ => {
                self.end_run();
                self.run = Some((shape, 1));
            }
        }
    }

    #[inline]
    fn end_run(&mut self) {
        let Some(run @ (Shape { kind, byte_count, word_count }, count)) = self.run.take() else { return };
        // Where adjacent shapes differ there is a run for each node, and its four varints are mostly single bytes.
        if (kind as usize | byte_count | word_count | count) < 0x80 {
            return self.shapes.extend([kind as u8, byte_count as u8, word_count as u8, count as u8]);
        }
        postcard::to_extend(&run, &mut self.shapes).expect("a vector grows");
    }

    /// Encodes the head and shapes, for `data_size` bytes of data that start with `root_count` narrow words.
    pub fn finish(mut self, root_count: usize, data_size: usize) -> Vec<u8> {
        self.end_run();
        let head = Head { root_count, shapes_size: self.shapes.len(), data_size, ..self.head };
        self.shapes.splice(..0, postcard::to_vec(&head).expect("a vector grows"));
        self.shapes
    }
}
