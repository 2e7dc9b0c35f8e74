//! Failures of a step. A node that cannot be had is not one of them: that is a condition or an Event.

use tenon_cloud::CloudError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {verb} {object}: {cause}")]
    Kubernetes { verb: &'static str, object: String, cause: Box<kube::Error> },
    #[error("cannot {verb} {object}: the API server did not answer in time")]
    Timeout { verb: &'static str, object: String },
    #[error(transparent)]
    Cloud(#[from] CloudError),
    #[error("cannot encode or decode an object: {0}")]
    Json(#[from] serde_json::Error),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: std::net::SocketAddr, cause: std::io::Error },
    #[error("this replica no longer holds the Lease")]
    NotLeader,
    #[error("a task ended abruptly: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl Error {
    pub(crate) fn kubernetes(verb: &'static str, object: impl ToString, cause: kube::Error) -> Self {
        Self::Kubernetes { verb, object: object.to_string(), cause: Box::new(cause) }
    }

    /// The API server's answer, if it gave one.
    pub fn status(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Kubernetes { cause, .. } => match &**cause {
                kube::Error::Api(status) => Some(status),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// An eviction gets 429 from one budget and 500 from two. So does any request from an API server in trouble.
    pub fn is_held_by_budget(&self) -> bool {
        let names_one = |text: &str| text.contains("disruption budget") || text.contains("PodDisruptionBudget");
        self.status().is_some_and(|status| matches!(status.code, 429 | 500) && names_one(&status.message))
    }

    pub(crate) fn is_overload(&self) -> bool {
        self.code() == Some(429) && !self.is_held_by_budget()
    }
}
