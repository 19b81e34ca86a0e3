//! Structural hashes of the definitions in a module's assembly, independent of module-wide numbering.
#![forbid(unsafe_code)]

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

/// The prefix of each local symbol's name. A number follows.
pub const LOCAL: &str = "jlsd.local.";

/// Splits `text` into names with their sigils and the text between them. The flag is true for a name.
fn tokenize(mut text: &str) -> impl Iterator<Item = (&str, bool)> {
    let quoted = |text: &str| text[1..].find('"').map_or(text.len(), |end| end + 2);
    std::iter::from_fn(move || {
        let is_name = text.starts_with(['@', '%', '!', '#']);
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "-$._".contains(character);
        let length = match text.as_bytes() {
            [] => return None,
            [_, b'"', ..] if is_name => 1 + quoted(&text[1..]),
            _ if is_name => {
                text[1..].find(|character| !is_plain(character)).map_or(text.len(), |end| end + 1)
            }
            [b'"', ..] => quoted(text),
            _ => text.find(['@', '%', '!', '#', '"']).unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at(length);
        text = rest;
        Some((token, is_name))
    })
}

/// The text of each symbol, structure, attribute group and metadata node. LLVM escapes the line ends in strings.
fn index_definitions(assembly: &str) -> FxHashMap<&str, &str> {
    let (mut found, mut position, mut function) = (FxHashMap::default(), 0, None);
    for line in assembly.split_inclusive('\n') {
        let (start, end) = (position, position + line.len());
        position = end;
        let named = |sigils: &[char]| tokenize(line).map(|it| it.0).find(|token| token.starts_with(sigils));
        match &mut function {
            None if line.starts_with(['@', '%', '!']) || line.starts_with("attributes ") => {
                found.extend(named(&['@', '%', '!', '#']).zip(Some(line)));
            }
            None if line.starts_with("define ") => function = named(&['@']).map(|name| (start, name)),
            Some((first, name)) if line == "}\n" => {
                found.insert(*name, &assembly[*first..end]);
                function = None;
            }
            _ => {}
        }
    }
    found
}

/// A definition without its numbers, and the local symbols, structures, attributes and metadata that it names.
struct Node<'a> {
    hash: u128,
    references: Vec<&'a str>,
}

/// A module's assembly, in which each local symbol's name starts with [`LOCAL`].
pub struct StructuralHasher<'a> {
    texts: FxHashMap<&'a str, &'a str>,
    nodes: FxHashMap<&'a str, Node<'a>>,
}

impl<'a> StructuralHasher<'a> {
    pub fn new(assembly: &'a str) -> Self {
        Self { texts: index_definitions(assembly), nodes: FxHashMap::default() }
    }

    fn get_node(&mut self, name: &'a str) -> &Node<'a> {
        let texts = &self.texts;
        self.nodes.entry(name).or_insert_with(|| {
            let (mut normalized, mut references) = (String::new(), Vec::new());
            for (token, is_name) in tokenize(texts.get(name).copied().unwrap_or_default()) {
                let is_local = is_name && token.strip_prefix('@').is_some_and(|it| it.starts_with(LOCAL));
                // Metadata that is attached to an instruction is a hint. As an operand it has an effect.
                let is_operand = name.starts_with('!') || normalized.ends_with("metadata ");
                let is_followed = token.starts_with(['%', '#']) || (token.starts_with('!') && is_operand);
                if is_local || (is_name && is_followed && texts.contains_key(token)) {
                    references.push(token);
                }
                let is_numbered = is_local || (is_name && token.starts_with(['!', '#']));
                normalized +=
                    if is_numbered { token.trim_end_matches(|it: char| it.is_ascii_digit()) } else { token };
            }
            Node { hash: xxh3_128(normalized.as_bytes()), references }
        })
    }

    /// The hash of the definition of `symbol`, and of every local definition that it references.
    pub fn fingerprint(&mut self, symbol: &str) -> Option<u128> {
        let escape = |byte: u8| match byte {
            b'\\' => "\\\\".into(),
            b' '..=b'~' if byte != b'"' => char::from(byte).to_string(),
            _ => format!("\\{byte:02X}"),
        };
        let candidates =
            [format!("@{symbol}"), format!("@\"{}\"", symbol.bytes().map(escape).collect::<String>())];
        let (&name, _) = candidates.iter().find_map(|name| self.texts.get_key_value(&**name))?;
        let (mut hash, mut reached, mut numbers) = (Xxh3Default::new(), vec![name], FxHashMap::default());
        let mut next = 0;
        while let Some(&name) = reached.get(next) {
            let get_node = self.get_node(name);
            hash.update(&get_node.hash.to_le_bytes());
            for &referenced in &get_node.references {
                let number = numbers.entry(referenced).or_insert_with(|| {
                    reached.push(referenced);
                    reached.len()
                });
                hash.update(&number.to_le_bytes());
            }
            next += 1;
        }
        Some(hash.digest128())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = r##"%pair = type { i8, %inner }
%inner = type { i16 }
%unused = type { i1 }
@jlsd.local.1 = internal global %pair zeroinitializer
@jlsd.local.2 = internal constant [9 x i8] c"!3 @jlsd.local.5"

; Function Attrs: cold
declare void @other() #4

; Function Attrs: nounwind
define i32 @"f \22g\22"() #0 {
  call i32 asm "#12"(ptr @jlsd.local.1, ptr @jlsd.local.2, ptr @jlsd.local.1, i32 45) #7, !tbaa !102
  call i64 @llvm.read_register.i64(metadata !8)
}

attributes #0 = { nounwind "target-features"="+avx" }
attributes #4 = { cold }
attributes #7 = { noinline }

!8 = !{!"rsp"}
!102 = !{!"hint"}
"##;

    #[test]
    fn hash_ignores_numbering_and_covers_all_reachable_definitions() {
        let of = |text: &str| StructuralHasher::new(text).fingerprint("f \"g\"").unwrap();
        let is_alike = |(old, new)| MODULE.contains(old) && of(&MODULE.replace(old, new)) == of(MODULE);
        let equivalent_edits = [
            ("#7", "#8"),
            ("!102", "!3"),
            ("!8", "!9"),
            ("hint", "tag"),
            ("local.1", "local.9"),
            ("i1 }", "i2 }"),
            ("cold", "hot"),
        ];
        assert!(equivalent_edits.into_iter().all(is_alike));
        let changes = [
            ("#12", "#13"),
            ("!3", "!4"),
            ("l.5", "l.6"),
            ("45", "46"),
            ("i16", "i8"),
            ("nounw", "w"),
            ("+avx", "+sse"),
            ("noinline", "nobuiltin"),
            ("rsp", "rbp"),
            ("1, i32", "2, i32"),
        ];
        assert!(changes.into_iter().all(|change| MODULE.contains(change.0) && !is_alike(change)));
        assert_eq!(StructuralHasher::new(MODULE).fingerprint("other"), None);
    }
}
