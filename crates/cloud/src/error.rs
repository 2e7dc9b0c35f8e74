//! AWS's errors, classed by what to do about them.

/// A call that failed, or one error in a fleet's reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{action}: {code}: {message}")]
pub struct CloudError {
    /// The API action, such as `CreateFleet`.
    pub action: &'static str,
    pub kind: ErrorKind,
    /// One of a fixed set of words, for conditions, Events and metric labels.
    pub reason: &'static str,
    /// AWS's error code.
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// EC2 has none of this offering. Another may work at once.
    Capacity,
    /// A vCPU or spot quota, which covers a whole group of families.
    Quota,
    /// The subnet is out of addresses.
    Addresses,
    /// The account cannot use spot instances.
    NoSpot,
    Throttled,
    Unauthorized,
    NotFound,
    /// The request is wrong, and will be until a class or a setting changes.
    Invalid,
    /// No answer, or a fault on AWS's side. The call may have taken effect.
    Unavailable,
}

impl CloudError {
    /// Classes an error that AWS sent.
    pub fn from_code(action: &'static str, code: &str, message: &str) -> Self {
        let (kind, reason) = classify(code, message);
        Self { action, kind, reason, code: code.to_owned(), message: message.to_owned() }
    }

    /// A fault that was found before or without asking AWS.
    pub fn invalid(action: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self { action, kind: ErrorKind::Invalid, reason, code: reason.to_owned(), message: message.into() }
    }

    /// No usable answer came.
    pub fn unreachable(action: &'static str, message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unavailable, ..Self::invalid(action, "AWSUnreachable", message) }
    }

    /// Whether AWS has refused the request for good. If not, send the same request again: even a throttled call may
    /// be the SDK's retry of one that went through.
    pub fn is_final(&self) -> bool {
        !matches!(self.kind, ErrorKind::Throttled | ErrorKind::Unavailable)
    }

    /// Whether another offering may succeed where this one failed.
    pub fn is_shortage(&self) -> bool {
        matches!(self.kind, ErrorKind::Capacity | ErrorKind::Quota | ErrorKind::Addresses | ErrorKind::NoSpot)
    }
}

fn classify(code: &str, message: &str) -> (ErrorKind, &'static str) {
    use ErrorKind::*;
    let message = message.to_ascii_lowercase();
    let about = |words: &str| message.contains(words);
    match code {
        "InsufficientInstanceCapacity"
        | "InsufficientCapacity"
        | "InsufficientCapacityOnOutpost"
        | "InsufficientHostCapacity"
        | "UnfulfillableCapacity"
        | "Unsupported"
        | "SpotMaxPriceTooLow"
        | "ReservationCapacityExceeded"
        // A cluster placement group has instances in another zone.
        | "InvalidPlacementGroup.InUse"
        | "InvalidCapacityReservationId.NotFound" => (Capacity, "InsufficientCapacity"),
        // EC2 lists some offerings that it does not sell, as in Local Zones.
        "InvalidFleetConfiguration" if about("not supported in your requested availability zone") => {
            (Capacity, "InsufficientCapacity")
        }
        "VcpuLimitExceeded" | "InstanceLimitExceeded" => (Quota, "VCPULimitExceeded"),
        "MaxSpotInstanceCountExceeded" => (Quota, "SpotQuotaExceeded"),
        // Counts requests rather than vCPUs, so it says nothing of other sizes.
        "MaxFleetCountExceeded" => (Capacity, "FleetQuotaExceeded"),
        "InsufficientFreeAddressesInSubnet" => (Addresses, "InsufficientFreeAddressesInSubnet"),
        "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => (NoSpot, "SpotSLRCreationFailed"),
        "AuthFailure" | "UnauthorizedOperation" if about("authorized for images") => {
            (Unauthorized, "AMIAuthorizationFailure")
        }
        "UnauthorizedOperation"
        | "AccessDenied"
        | "AccessDeniedException"
        | "AuthFailure"
        | "InvalidClientTokenId"
        | "UnrecognizedClientException"
        | "OptInRequired" => (Unauthorized, "Unauthorized"),
        "PendingVerification" => (Unauthorized, "AccountPendingVerification"),
        "RequestLimitExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "RequestThrottled"
        | "RequestThrottledException"
        | "TooManyRequestsException"
        | "KmsThrottled" => (Throttled, "RequestLimitExceeded"),
        "InternalError"
        | "InternalFailure"
        | "ServiceUnavailable"
        | "Unavailable"
        | "RequestExpired"
        | "ExpiredToken"
        | "ExpiredTokenException"
        | "RequestTimeout"
        | "RequestTimeoutException"
        | "ServerInternal"
        | "ConcurrentModification"
        | "ConcurrentTagAccess"
        | "IdempotentCallInProgress" => (Unavailable, "InternalError"),
        "InvalidLaunchTemplateName.NotFoundException" | "InvalidLaunchTemplateId.NotFound" => {
            (NotFound, "LaunchTemplateNotFound")
        }
        "InvalidInstanceID.NotFound"
        | "InvalidPlacementGroup.Unknown"
        | "QueueDoesNotExist"
        | "AWS.SimpleQueueService.NonExistentQueue"
        | "NoSuchEntity"
        | "ParameterNotFound"
        | "ParameterVersionNotFound"
        | "ResourceNotFoundException" => (NotFound, "AWSResourceNotFound"),
        "InvalidAMIID.NotFound" | "InvalidAMIID.Unavailable" => (Invalid, "AMINotFound"),
        "InvalidAMIID.Malformed" => (Invalid, "InvalidAMIID"),
        "InvalidUserData.Malformed" => (Invalid, "UserDataSizeLimitExceeded"),
        _ if about("iaminstanceprofile") || about("instance profile") => (Invalid, "InstanceProfileNameInvalid"),
        _ if about("different networks") => (Invalid, "SecurityGroupSubnetVPCMismatch"),
        _ if about("free tier") => (Invalid, "FreeTierIneligible"),
        _ => (Invalid, "LaunchFailed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_classed_by_what_to_do_next() {
        for (code, message, shortage, is_final, reason) in [
            ("InsufficientInstanceCapacity", "", true, true, "InsufficientCapacity"),
            ("InvalidPlacementGroup.InUse", "", true, true, "InsufficientCapacity"),
            ("VcpuLimitExceeded", "", true, true, "VCPULimitExceeded"),
            ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "", true, true, "SpotSLRCreationFailed"),
            ("AuthFailure", "Not authorized for images: [ami-1]", false, true, "AMIAuthorizationFailure"),
            ("RequestLimitExceeded", "", false, false, "RequestLimitExceeded"),
            ("InternalError", "", false, false, "InternalError"),
            ("InvalidParameterValue", "Invalid IAM Instance Profile name", false, true, "InstanceProfileNameInvalid"),
            ("ExpiredTokenException", "", false, false, "InternalError"),
            (
                "InvalidFleetConfiguration",
                "It is not supported in your requested Availability Zone",
                true,
                true,
                "InsufficientCapacity",
            ),
            ("InvalidFleetConfiguration", "Duplicate instance pools", false, true, "LaunchFailed"),
            ("NeverHeardOfIt", "", false, true, "LaunchFailed"),
        ] {
            let error = CloudError::from_code("CreateFleet", code, message);
            assert_eq!((error.is_shortage(), error.is_final(), error.reason), (shortage, is_final, reason), "{code}");
        }
    }
}
