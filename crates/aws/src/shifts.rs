//! The zones that Application Recovery Controller has shifted the cluster away from.

use std::collections::BTreeSet;

use aws_sdk_arczonalshift::types::{AppliedStatus, AutoshiftAppliedStatus};
use tenon_cloud::{CloudError, CloudResult};

use crate::{Aws, call::call};

impl Aws {
    pub(crate) async fn read_shifts(&self) -> CloudResult<BTreeSet<String>> {
        let arn = self.cluster_arn.get_or_try_init(|| self.read_cluster_arn()).await?;
        let request = self.zonal_shift.get_managed_resource().resource_identifier(arn);
        let cluster = call("GetManagedResource", request.send()).await?;
        // Several shifts can be active, of which the one with precedence is applied.
        let manual = cluster.zonal_shifts().iter().filter(|shift| shift.applied_status == AppliedStatus::Applied);
        let automatic =
            cluster.autoshifts().iter().filter(|shift| shift.applied_status == AutoshiftAppliedStatus::Applied);
        Ok(manual.map(|shift| &shift.away_from).chain(automatic.map(|shift| &shift.away_from)).cloned().collect())
    }

    async fn read_cluster_arn(&self) -> CloudResult<String> {
        let reply =
            call("DescribeCluster", self.eks.describe_cluster().name(&self.settings.cluster_name).send()).await?;
        let arn = reply.cluster.and_then(|cluster| cluster.arn);
        arn.ok_or_else(|| CloudError::unreachable("DescribeCluster", "the reply has no ARN"))
    }
}
