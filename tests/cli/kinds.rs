//! `tenon plan` says what it leaves out, and prices what is suspended on request. The manifest crate tests each kind.

use crate::{items, path, tenon};

#[test]
fn a_suspended_job_is_priced_only_on_request() {
    let file = path("tests/field/kinds/suspended-job-unmentioned.yaml");
    let plan = |flags: &[&str]| tenon(&[&["plan", "-o", "json", "-f", file.to_str().unwrap()], flags].concat()).json();
    let (as_written, as_if_it_ran) = (plan(&[]), plan(&["--include-suspended"]));
    assert_eq!(
        (items(&as_written["nodes"]).len(), &as_written["warnings"][0]["object"]),
        (0, &"Job/default/train".into())
    );
    assert_eq!((items(&as_if_it_ran["nodes"]).len(), items(&as_if_it_ran["warnings"]).len()), (4, 0));
}
