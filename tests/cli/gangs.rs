//! `tenon plan` reports on gangs. The planner's tests have their rules.

use serde_json::json;

use crate::{path, plan_of};

#[test]
fn a_plan_says_what_becomes_of_each_gang() {
    let granted = plan_of(&path("tests/field/kinds/kind-volcano-job.yaml")).json();
    let message = "Job: fits on 2 g5.xlarge in us-east-1a";
    assert_eq!(granted["gangs"], json!([{"name": "default/train", "fits": true, "message": message}]));

    let denied = plan_of(&path("tests/cases/gang-over-quota.yaml")).json();
    let message = "PodGroup: queue research does not admit it: its capability of 2 nvidia.com/gpu leaves 2, short of 4";
    assert_eq!(denied["gangs"], json!([{"name": "default/run", "fits": false, "message": message}]));
    assert_eq!(denied["unplaced"][0]["reason"], "GangOverQuota");
}
