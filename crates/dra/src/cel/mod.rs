//! Device selectors, in the CEL environment of kube-scheduler.
//!
//! The `cel` crate parses. Evaluation is ours, since any tenant can write a selector and that crate's interpreter has
//! no cost limit, and since a predicted device has values that are unknown.
//!
//! - `program`: text to a checked tree.
//! - `eval`: the tree's meaning for one device.
//! - `value`, `library`: types and functions.
//! - `meter`: the cost limits.

mod eval;
mod library;
mod meter;
mod program;
mod subject;
mod value;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::device::Device;

use eval::Evaluation;
use library::Regexes;
use meter::{Meter, Reserve};
use program::Program;
use subject::{Reads, Subject};
use value::{Fault, Value};

/// Bounds the memo of a selector that reads something different on every device.
const MAX_REMEMBERED: usize = 64;
const EXCERPT_BYTES: usize = 200;

/// What a selector says of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Yes,
    No,
    /// It turns on this attribute, which is unknown before launch.
    Depends(Arc<str>),
    /// No, since it asks for one particular value of this attribute, which is new on every node.
    NotThatOne(Arc<str>),
    Error(Arc<str>),
}

/// Compiles each expression once and evaluates it once for each device that it can tell apart.
#[derive(Default)]
pub(crate) struct Selectors {
    by_text: FxHashMap<String, Selector>,
    compiled: Vec<Compiled>,
    regexes: Regexes,
    reserve: Reserve,
}

/// A compiled expression, for use with the [`Selectors`] that made it.
#[derive(Clone, Copy)]
pub(crate) struct Selector(usize);

struct Compiled {
    program: Result<Program, Arc<str>>,
    excerpt: Arc<str>,
    /// Any device with the same values for what an evaluation read gets the same verdict.
    remembered: Vec<(Reads, Verdict)>,
    /// How much this expression has drawn from the reserve.
    drawn: u64,
}

impl Selectors {
    pub(crate) fn compile(&mut self, expression: &str) -> Selector {
        if let Some(&known) = self.by_text.get(expression) {
            return known;
        }
        let selector = Selector(self.compiled.len());
        self.compiled.push(Compiled::new(expression, &mut self.reserve));
        self.by_text.insert(expression.to_owned(), selector);
        selector
    }

    pub(crate) fn judge(&mut self, selector: Selector, driver: &str, device: &Device) -> Verdict {
        let Self { compiled, regexes, reserve, .. } = self;
        let selector = &mut compiled[selector.0];
        let program = match &selector.program {
            Ok(program) => program,
            Err(cause) => return Verdict::Error(cause.clone()),
        };
        if let Some((_, verdict)) = selector.remembered.iter().find(|(reads, _)| reads.hold_for(driver, device)) {
            return verdict.clone();
        }
        let mut evaluation = Evaluation::new(Subject::new(driver, device), reserve.meter(selector.drawn), regexes);
        let outcome = evaluation.run(&program.root);
        let Evaluation { subject, meter, particular, .. } = evaluation;
        selector.drawn += reserve.settle(&meter);
        let verdict = verdict(outcome, particular, &meter);
        if selector.remembered.len() < MAX_REMEMBERED {
            selector.remembered.extend(subject.into_reads().map(|reads| (reads, verdict.clone())));
        }
        verdict
    }

    /// Why the API server would refuse the expression, as far as that shows without a type checker.
    pub(crate) fn defect(&self, selector: Selector) -> Option<Arc<str>> {
        self.compiled[selector.0].program.as_ref().err().cloned()
    }

    /// Whether the expression spells out `word` as a field or as a string.
    pub(crate) fn mentions(&self, selector: Selector, word: &str) -> bool {
        self.compiled[selector.0].program.as_ref().is_ok_and(|program| program.words.contains(word))
    }

    /// The expression on one line, shortened to fit in a message.
    pub(crate) fn excerpt(&self, selector: Selector) -> Arc<str> {
        self.compiled[selector.0].excerpt.clone()
    }
}

impl Compiled {
    fn new(expression: &str, reserve: &mut Reserve) -> Self {
        let mut meter = reserve.meter(0);
        let program = Program::compile(expression, &mut meter).map_err(Arc::from);
        let mut excerpt = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        if excerpt.len() > EXCERPT_BYTES {
            excerpt.replace_range(excerpt.floor_char_boundary(EXCERPT_BYTES).., "...");
        }
        Self { program, excerpt: excerpt.into(), remembered: Vec::new(), drawn: reserve.settle(&meter) }
    }
}

fn verdict(outcome: Result<Value, Fault>, particular: Option<Rc<str>>, meter: &Meter) -> Verdict {
    match outcome {
        Ok(Value::Bool(true)) => Verdict::Yes,
        Ok(Value::Bool(false)) => particular.map_or(Verdict::No, |name| Verdict::NotThatOne(Arc::from(&*name))),
        Ok(other) => Verdict::Error(format!("the result is of type {}, not bool", other.type_name()).into()),
        Err(Fault::Unknown(name)) => Verdict::Depends(Arc::from(&*name)),
        Err(Fault::TooCostly) => Verdict::Error(meter.complaint().into()),
        Err(Fault::Overload(cause) | Fault::Error(cause)) => Verdict::Error(cause.into()),
    }
}

#[cfg(test)]
mod tests;
