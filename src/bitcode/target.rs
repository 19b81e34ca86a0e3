//! Which targets can be linked together.

use crate::llvm::Target;

/// A triple without what does not affect linking: the vendor, and the version of the system.
fn normalize_triple(triple: &str) -> impl Iterator<Item = &str> {
    let fields = triple.split('-').enumerate().filter(|&(at, field)| at != 1 && field != "unknown");
    fields.map(|(at, field)| match at {
        2 => field.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.'),
        _ => field,
    })
}

/// A layout without Julia's address spaces, which other compilers have no reason to mention.
fn normalize_layout(layout: &str) -> impl Iterator<Item = &str> {
    layout.split('-').filter(|field| !field.starts_with("ni:"))
}

fn parse_os_version(triple: &str) -> Vec<u32> {
    let system = triple.split('-').nth(2).unwrap_or_default();
    system
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|number| number.parse().ok())
        .collect()
}

/// The target of code that is linked from both, if there is one.
pub fn combine(a: &Target, b: &Target) -> Option<Target> {
    let triples_agree = a.triple.is_empty()
        || b.triple.is_empty()
        || normalize_triple(&a.triple).eq(normalize_triple(&b.triple));
    let layouts_agree = a.layout.is_empty()
        || b.layout.is_empty()
        || normalize_layout(&a.layout).eq(normalize_layout(&b.layout));
    (triples_agree && layouts_agree).then(|| Target {
        triple: std::cmp::max_by_key(&a.triple, &b.triple, |&triple| (parse_os_version(triple), triple))
            .clone(),
        layout: std::cmp::max_by_key(&a.layout, &b.layout, |&layout| (layout.len(), layout)).clone(),
    })
}

pub fn describe(target: &Target) -> String {
    format!("\"{}\" with the layout \"{}\"", target.triple, target.layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(triple: &str, layout: &str) -> Target {
        Target { triple: triple.into(), layout: layout.into() }
    }

    #[test]
    fn combine_ignores_vendor_os_version_and_julia_address_spaces() {
        let julia = target("x86_64-unknown-linux-gnu", "e-i64:64-ni:10:11");
        let newer = target("air64-apple-macosx13.10", "");
        for (a, b) in [
            (&julia, &target("x86_64-pc-linux-gnu", "e-i64:64")),
            (&julia, &Target::default()),
            (&newer, &target("air64-apple-macosx13.4.1", "")),
        ] {
            assert_eq!([combine(a, b), combine(b, a)], [Some(a.clone()), Some(a.clone())]);
        }
    }

    #[test]
    fn combine_rejects_another_architecture_os_or_layout() {
        let base = target("x86_64-unknown-linux-gnu", "e-i64:64");
        for triple in ["aarch64-unknown-linux-gnu", "x86_64-apple-darwin", "x86_64-unknown-linux-gnux32"] {
            assert_eq!(combine(&base, &target(triple, "")), None);
        }
        assert_eq!(combine(&base, &target("", "e-i64:32")), None);
    }
}
