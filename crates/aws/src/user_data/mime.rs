//! Multipart documents, as cloud-init and nodeadm read them.

use super::Fault;

pub(super) const SHELL_SCRIPT: &str = r#"text/x-shellscript; charset="us-ascii""#;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) headers: String,
    pub(super) body: String,
}

impl Part {
    pub(super) fn new(content_type: &str, body: impl Into<String>) -> Self {
        Self { headers: format!("Content-Type: {content_type}"), body: body.into() }
    }

    fn parse(text: &str) -> Self {
        let headerless = text.strip_prefix('\n').map(|body| ("", body));
        let (headers, body) = headerless.or_else(|| text.split_once("\n\n")).unwrap_or((text, ""));
        Self { headers: headers.to_owned(), body: body.to_owned() }
    }

    fn boundary(&self) -> Option<&str> {
        const KEY: &str = "boundary=";
        let value = self.headers.get(self.headers.to_ascii_lowercase().find(KEY)? + KEY.len()..)?;
        match value.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => value.split([';', '\n']).next().map(str::trim),
        }
    }
}

/// The parts of a user's own user data. Text that is no MIME document is one part, of the type that `guess` gives it.
pub(super) fn split(text: &str, guess: impl Fn(&str) -> &'static str) -> Result<Vec<Part>, Fault> {
    let text = text.replace("\r\n", "\n");
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let opens_with = |header: &str| text.get(..header.len()).is_some_and(|start| start.eq_ignore_ascii_case(header));
    if text.is_empty() {
        return Ok(Vec::new());
    }
    if !opens_with("MIME-Version:") && !opens_with("Content-Type:") {
        return Ok(vec![Part::new(
            if text.starts_with("#cloud-config") { "text/cloud-config" } else { guess(text) },
            text,
        )]);
    }
    let document = Part::parse(text);
    let Some(boundary) = document.boundary() else { return Ok(vec![document]) };
    let mut parts: Vec<Vec<&str>> = Vec::new();
    for line in document.body.split('\n') {
        match line.trim_end().strip_prefix("--").and_then(|rest| rest.strip_prefix(boundary)) {
            Some("") => parts.push(Vec::new()),
            Some("--") => break,
            _ => parts.last_mut().into_iter().for_each(|part| part.push(line)),
        }
    }
    if parts.is_empty() {
        return Err(Fault::Malformed(format!("is a MIME document, but no line in it reads --{boundary}")));
    }
    Ok(parts.iter().map(|lines| Part::parse(&lines.join("\n"))).collect())
}

pub(super) fn join(parts: &[Part]) -> String {
    let mut boundary = "//".to_owned();
    let occurs = |line: &str| parts.iter().any(|part| part.body.contains(line) || part.headers.contains(line));
    while occurs(&format!("--{boundary}")) {
        boundary = format!("//{}", tenon_cloud::digest(&boundary));
    }
    let mut document = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n");
    for Part { headers, body } in parts {
        let blank_line = if headers.is_empty() { "\n" } else { "\n\n" };
        document.extend(["--", &boundary, "\n", headers, blank_line, body, "\n"]);
    }
    document + "--" + &boundary + "--\n"
}
