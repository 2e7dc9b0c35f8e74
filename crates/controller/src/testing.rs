//! A stand-in for the API server, for unit tests.

/// A client of a server on loopback that gives every request to `answer`.
pub(crate) async fn api_server<T: 'static>(answer: impl axum::handler::Handler<T, ()>) -> kube::Client {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    config.default_retry = false;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    config.try_into().unwrap()
}
