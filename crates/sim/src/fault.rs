//! Calls of the controller that go wrong.

use std::time::Duration;

use rand::RngExt;

use crate::{api::collection_of, object::matches, world::World};

/// Which calls fail, and how. Unless told otherwise, every matching call gets a server error, until the faults are healed.
#[derive(Clone, Debug)]
pub struct Fault {
    verb: String,
    collection: String,
    name: String,
    containing: String,
    effect: Effect,
    chance: f64,
    times: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// With an HTTP status for the API server, and an error code for AWS.
    Refuse(u16, String),
    LoseReply,
    Delay(Duration),
    KillBefore,
    KillAfter,
}

/// Stands in for a collection in calls to AWS.
pub(crate) const AWS: &str = "aws";

pub(crate) struct Call<'a> {
    pub verb: &'a str,
    pub collection: &'a str,
    pub name: &'a str,
    pub body: &'a str,
}

impl Fault {
    /// Calls to the API server. `verb` is `get`, `list`, `watch`, `create`, `update` (patches and the status too),
    /// `delete`, `evict`, `bind`, `write` for the last five, or `*`. `kind` is such as `NodePool`, or `*`.
    pub fn api(verb: &str, kind: &str) -> Self {
        Self::new(verb, if kind == "*" { kind.to_owned() } else { collection_of(kind) })
    }

    /// Calls to AWS. `method` is one of `Cloud`'s, such as `launch`, or `*`.
    pub fn aws(method: &str) -> Self {
        Self::new(method, AWS.to_owned())
    }

    fn new(verb: &str, collection: String) -> Self {
        let effect = Effect::Refuse(500, "InternalError".to_owned());
        let (verb, name) = (verb.to_owned(), "*".to_owned());
        Self { verb, collection, name, containing: String::new(), effect, chance: 1.0, times: usize::MAX }
    }

    /// Only calls about the object or instance of this name, which may end in `*`.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Only calls whose body holds this text.
    pub fn containing(self, text: &str) -> Self {
        Self { containing: text.to_owned(), ..self }
    }

    /// The API server answers with this status, as an admission webhook would with 403.
    pub fn status(self, status: u16) -> Self {
        Self { effect: Effect::Refuse(status, "InternalError".to_owned()), ..self }
    }

    /// AWS answers with this error code, such as `UnauthorizedOperation`.
    pub fn error(self, code: &str) -> Self {
        Self { effect: Effect::Refuse(500, code.to_owned()), ..self }
    }

    /// The call takes effect, and the connection breaks before the reply.
    pub fn lose_reply(self) -> Self {
        Self { effect: Effect::LoseReply, ..self }
    }

    /// The call takes effect at once, and its reply comes this much later.
    pub fn delay(self, delay: Duration) -> Self {
        Self { effect: Effect::Delay(delay), ..self }
    }

    /// The controller is killed, once, just before the call arrives. It starts again by itself.
    pub fn kill_before(self) -> Self {
        Self { effect: Effect::KillBefore, times: 1, ..self }
    }

    /// The controller is killed, once, after the call has taken effect and before it hears so.
    pub fn kill_after(self) -> Self {
        Self { effect: Effect::KillAfter, times: 1, ..self }
    }

    /// Strikes each matching call with this probability.
    pub fn chance(self, chance: f64) -> Self {
        Self { chance, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    fn covers(&self, call: &Call<'_>) -> bool {
        let is_write = matches!(call.verb, "create" | "update" | "delete" | "evict" | "bind");
        self.times > 0
            && (matches(&self.verb, call.verb) || (self.verb == "write" && is_write))
            && (self.collection == call.collection || (self.collection == "*" && call.collection != AWS))
            && matches(&self.name, call.name)
            && call.body.contains(&self.containing)
    }
}

impl World {
    pub(crate) fn fault_for(&mut self, call: &Call<'_>) -> Option<Effect> {
        let fault = self.faults.iter_mut().find(|fault| fault.covers(call) && self.rng.random_bool(fault.chance))?;
        fault.times -= 1;
        let effect = fault.effect.clone();
        self.note(format_args!("fault: {effect:?} on {} {} {}", call.verb, call.collection, call.name));
        Some(effect)
    }
}
