//! A runtime apart from the test's, so that the simulation goes on while the test blocks.

use tokio::runtime::{Builder, Runtime};

pub(crate) struct Background(Option<Runtime>);

impl Background {
    pub(crate) fn run(task: impl Future<Output = ()> + Send + 'static) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        runtime.spawn(task);
        Self(Some(runtime))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // A plain drop would block, which the test's own runtime forbids.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
