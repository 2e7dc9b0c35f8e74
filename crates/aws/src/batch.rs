//! Merges concurrent calls about single instances into calls about many.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use tenon_cloud::{CloudError, CloudResult, record_batch};
use tenon_metrics::Metrics;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

/// How long the first caller waits for company.
const WINDOW: Duration = Duration::from_millis(25);
/// A request takes 200 filter values.
const MOST_IDS: usize = 190;

type Reply<T> = oneshot::Sender<CloudResult<T>>;

pub(crate) struct Batcher<T> {
    action: &'static str,
    requests: mpsc::UnboundedSender<(String, Reply<T>)>,
    /// Where batches are recorded, and under what name.
    report: Arc<OnceLock<(Arc<Metrics>, &'static str)>>,
}

impl<T: Clone + Send + 'static> Batcher<T> {
    /// `send` answers for each id, in order. Its task ends when the batcher is dropped.
    pub(crate) fn new<F>(action: &'static str, send: impl Fn(Vec<String>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Vec<CloudResult<T>>> + Send,
    {
        let (requests, mut queue) = mpsc::unbounded_channel::<(String, Reply<T>)>();
        let report = Arc::<OnceLock<(Arc<Metrics>, _)>>::default();
        let batcher = Self { action, requests, report: Arc::clone(&report) };
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let opened = Instant::now();
                tokio::time::sleep(WINDOW).await;
                let mut callers: BTreeMap<String, Vec<Reply<T>>> = BTreeMap::new();
                let waiting = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
                // A caller that has gone, as on losing the lead, no longer wants its call made.
                for (id, reply) in waiting.filter(|(_, reply)| !reply.is_closed()).take(MOST_IDS) {
                    callers.entry(id).or_default().push(reply);
                }
                if callers.is_empty() {
                    continue;
                }
                if let Some((metrics, name)) = report.get() {
                    record_batch(metrics, name, callers.len(), opened.elapsed());
                }
                let answers = send(callers.keys().cloned().collect()).await;
                for (replies, answer) in callers.into_values().zip(answers) {
                    replies.into_iter().for_each(|reply| drop(reply.send(answer.clone())));
                }
            }
        });
        batcher
    }

    pub(crate) fn report_to(&self, metrics: &Arc<Metrics>, name: &'static str) {
        self.report.get_or_init(|| (Arc::clone(metrics), name));
    }

    pub(crate) async fn ask(&self, id: &str) -> CloudResult<T> {
        let (reply, answer) = oneshot::channel();
        drop(self.requests.send((id.to_owned(), reply)));
        answer.await.unwrap_or_else(|_| Err(CloudError::unreachable(self.action, "the controller is shutting down")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn concurrent_callers_share_one_call_and_get_their_own_answers() {
        let batcher =
            Batcher::new(
                "Test",
                |ids| async move { ids.iter().map(|id| Ok(format!("{id} of {}", ids.len()))).collect() },
            );
        let answers = futures::future::try_join_all(["b", "a", "b"].map(|id| batcher.ask(id))).await;
        assert_eq!(answers.unwrap(), ["b of 2", "a of 2", "b of 2"]);
    }
}
