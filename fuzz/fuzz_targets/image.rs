//! Parses any bytes as an image file.
#![no_main]

use parsers::format::{image::Image, segment::Segment};

fn parse_file(file: &[u8]) -> anyhow::Result<()> {
    let image = Image::parse(file)?;
    let expected_node_count: usize =
        image.compute_statistics()?.iter().map(|statistics| statistics.count).sum();
    let (mut rest, mut kinds, mut nodes) = (image.graph, Vec::new(), 0);
    while !rest.is_empty() {
        let segment = Segment::parse_next(&mut rest, &mut kinds)?;
        let index_records = segment.index_records(&kinds);
        for (index, record) in segment.records(&kinds).enumerate() {
            let found = segment.get_record(&index_records, index);
            assert!(found.bytes == record.bytes && found.words == record.words);
            kinds[record.kind].get_encoding().decode_all(record.words).for_each(drop);
            nodes += 1;
        }
        segment.roots().for_each(drop);
    }
    assert!(nodes == expected_node_count && nodes <= file.len());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| parsers::parse_with_checksum_repair(bytes, parse_file));
