//! Calls without the SDK, for preparing and inspecting a mock.

pub struct RawClient {
    endpoint: String,
}

/// A reply's XML.
#[derive(Debug)]
pub struct Xml(pub String);

impl Xml {
    /// The text of each element with this name.
    pub fn all(&self, element: &str) -> Vec<&str> {
        let (open, close) = (format!("<{element}>"), format!("</{element}>"));
        self.0.split(&open).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0)).collect()
    }

    #[track_caller]
    pub fn first(&self, element: &str) -> &str {
        self.all(element).first().unwrap_or_else(|| panic!("no {element} in {}", self.0))
    }
}

impl RawClient {
    pub fn new(endpoint: &str) -> Self {
        Self { endpoint: endpoint.to_owned() }
    }

    /// `parameters` is a query string such as `InstanceId.1=i-1&DryRun=true`.
    pub async fn ec2(&self, action: &str, parameters: &str) -> Xml {
        self.call("ec2", format!("Version=2016-11-15&Action={action}&{parameters}")).await
    }

    pub async fn iam(&self, action: &str, parameters: &str) -> Xml {
        self.call("iam", format!("Version=2010-05-08&Action={action}&{parameters}")).await
    }

    pub async fn eks(&self, path: &str, body: &serde_json::Value) -> String {
        self.post("eks", path, "application/json", body.to_string()).await
    }

    async fn call(&self, service: &str, query: String) -> Xml {
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Xml(self.post(service, "/", "application/x-www-form-urlencoded", body).await)
    }

    async fn post(&self, service: &str, path: &str, content_type: &str, body: String) -> String {
        // Mocks check no signature, but moto finds the service in its scope.
        let scope = format!("AWS4-HMAC-SHA256 Credential=testing/20260101/{}/{service}/aws4_request", super::REGION);
        let request = crate::web::client()
            .post(format!("{}{path}", self.endpoint))
            .header("authorization", format!("{scope}, SignedHeaders=host, Signature=0"))
            .header("content-type", content_type);
        request.body(body).send().await.expect("a reply").text().await.expect("a whole reply")
    }
}
