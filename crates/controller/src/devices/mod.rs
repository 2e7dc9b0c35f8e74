//! Keeps the prediction of devices honest: `learning` stores what real nodes show once `settling` trusts them, and
//! `profiles` tells the author of a DeviceProfile what it describes.

mod learning;
mod profiles;
mod settling;

pub(crate) use learning::Learner;
pub(crate) use profiles::Profiles;
