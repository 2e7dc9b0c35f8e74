//! Regular expressions in RE2's syntax, each compiled once.

use std::rc::Rc;

use regex::{Regex, RegexBuilder};
use rustc_hash::FxHashMap;

use super::strings::limit;
use super::{Context, Library};
use crate::cel::value::Value::{Bool, Int, List, Text};
use crate::cel::value::{Fault, Outcome, Value};

pub(super) const LIBRARY: Library =
    Library { functions: &["matches"], methods: &["matches", "find", "findAll"], overloads };

/// Compiled sizes to try, in bytes. A short pattern such as `(a{99}){99}` can be a large program, so cost goes by this.
const SIZES: [usize; 3] = [1 << 12, 1 << 16, 1 << 20];
/// Past this, the cache starts again: each entry may hold a megabyte.
const MAX_CACHED: usize = 256;

#[derive(Default)]
pub(in crate::cel) struct Regexes(FxHashMap<Rc<str>, Rc<Pattern>>);

struct Pattern {
    regex: Regex,
    cost_per_ten_bytes: usize,
}

fn overloads(name: &str, operands: &[Value], context: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(Some(match (name, operands) {
        ("matches", [Text(text), Text(pattern)]) => Bool(prepare(pattern, text.len(), context)?.regex.is_match(text)),
        ("find", [Text(text), Text(pattern)]) => {
            Value::text(prepare(pattern, text.len(), context)?.regex.find(text).map_or("", |found| found.as_str()))
        }
        ("findAll", [Text(text), Text(pattern)]) => find_all(text, pattern, -1, context)?,
        ("findAll", [Text(text), Text(pattern), Int(most)]) => find_all(text, pattern, *most, context)?,
        _ => return Ok(None),
    }))
}

fn find_all(text: &str, pattern: &Rc<str>, most: i64, context: &mut Context) -> Outcome {
    // Every match may scan the rest of the text.
    let pattern = prepare(pattern, text.len().saturating_mul(10 + text.len() / 10), context)?;
    Ok(List(pattern.regex.find_iter(text).take(limit(most)).map(|found| Value::text(found.as_str())).collect()))
}

/// Compiles or recalls a pattern, and charges for scanning that many bytes with it.
fn prepare(source: &Rc<str>, bytes: usize, context: &mut Context) -> Result<Rc<Pattern>, Fault> {
    let pattern = match context.regexes.0.get(source) {
        Some(pattern) => pattern.clone(),
        None => {
            let pattern = Rc::new(compile(source, context)?);
            if context.regexes.0.len() == MAX_CACHED {
                context.regexes.0.clear();
            }
            context.regexes.0.insert(source.clone(), pattern.clone());
            pattern
        }
    };
    context.meter.charge_bytes(bytes.saturating_mul(pattern.cost_per_ten_bytes))?;
    Ok(pattern)
}

fn compile(source: &str, context: &mut Context) -> Result<Pattern, Fault> {
    let translated = from_re2(source);
    for size in SIZES {
        context.meter.charge(size / 4 + source.len() * 10)?;
        match RegexBuilder::new(&translated).size_limit(size).dfa_size_limit(SIZES[1]).nest_limit(50).build() {
            Ok(regex) => return Ok(Pattern { regex, cost_per_ten_bytes: size / 1024 }),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => return Err(Fault::error(format_args!("{source:.100} is no regular expression"))),
        }
    }
    Err(Fault::error("a regular expression is too large"))
}

/// In RE2 the Perl classes are ASCII only, and `\Q...\E` quotes.
fn from_re2(source: &str) -> String {
    let (mut output, mut rest) = (String::new(), source);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        output.push_str(plain);
        let mut characters = escaped.chars();
        let letter = characters.next();
        rest = characters.as_str();
        match letter {
            Some('d') => output.push_str("[0-9]"),
            Some('D') => output.push_str("[^0-9]"),
            Some('w') => output.push_str("[0-9A-Za-z_]"),
            Some('W') => output.push_str("[^0-9A-Za-z_]"),
            Some('s') => output.push_str(r"[\t\n\f\r ]"),
            Some('S') => output.push_str(r"[^\t\n\f\r ]"),
            Some('Q') => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                output.push_str(&regex::escape(quoted));
                rest = after;
            }
            other => output.extend(std::iter::once('\\').chain(other)),
        }
    }
    output + rest
}
