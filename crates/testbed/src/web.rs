//! Plain HTTP, to servers on loopback.

pub(crate) fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().expect("an HTTP client")
}

/// The body of a successful reply.
pub async fn http_get(url: &str) -> Option<String> {
    client().get(url).send().await.ok()?.error_for_status().ok()?.text().await.ok()
}
