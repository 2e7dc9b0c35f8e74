//! Machine images, and the public SSM parameters that name those of EKS and Bottlerocket.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::account::{ACCOUNT_ID, KUBERNETES_VERSION, LINUX};
use super::wire::{Listing, Refusal, Reply, Tags, strings, tag_set};
use crate::Object;

const AMAZON: &str = "602401143452";
const FIRST_RELEASE: Timestamp = Timestamp::constant(1_767_225_600, 0);

const IMAGES: Listing = Listing {
    element: "imagesSet",
    filters: &[
        ("image-id", "/imageId"),
        ("name", "/name"),
        ("state", "/imageState"),
        ("architecture", "/architecture"),
    ],
    lookups: &[("/ImageId", "/imageId", "InvalidAMIID.NotFound")],
    page_sizes: 5..=1000,
};

/// Decides which user data an image understands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageFamily {
    Al2023,
    Al2,
    Bottlerocket,
}

#[derive(Debug, Clone)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub family: ImageFamily,
    /// `x86_64` or `arm64`.
    pub architecture: String,
    pub has_nvidia_driver: bool,
    pub owner: String,
    pub created_at: Timestamp,
    pub deprecated_at: Option<Timestamp>,
    pub tags: Tags,
}

#[derive(Default)]
pub struct Images {
    pub all: Vec<Image>,
    /// A user's own SSM parameters. The standard policy does not let the controller read them.
    pub parameters: BTreeMap<String, String>,
    /// Raising this gives `latest` new images.
    pub release: u32,
}

impl Images {
    /// Adds an x86 image that the account owns.
    pub fn add(&mut self, name: &str, family: ImageFamily, has_nvidia_driver: bool) -> &mut Image {
        self.all.push_mut(Image {
            id: format!("ami-{:017x}", self.all.len() + 1),
            name: name.to_owned(),
            family,
            architecture: "x86_64".to_owned(),
            has_nvidia_driver,
            owner: ACCOUNT_ID.to_owned(),
            created_at: FIRST_RELEASE + SignedDuration::from_hours(24 * i64::from(self.release)),
            deprecated_at: None,
            tags: Tags::new(),
        })
    }

    pub fn get(&self, id: &str) -> Option<&Image> {
        self.all.iter().find(|image| image.id == id)
    }

    pub(super) fn get_parameter(&mut self, request: &Value) -> Reply {
        let name = request.text("/Name");
        let value = self.parameters.get(name).cloned().or_else(|| self.public(name));
        let value = value.ok_or_else(|| Refusal::new("ParameterNotFound", ""))?;
        Ok(json!({"Parameter": {"Name": name, "Type": "String", "Value": value, "Version": 1}}))
    }

    /// The image behind a public parameter, made when it is first asked for.
    fn public(&mut self, parameter: &str) -> Option<String> {
        let path: Vec<_> = parameter.strip_prefix("/aws/service/")?.strip_suffix("/image_id")?.split('/').collect();
        let (name, family, architecture, has_nvidia_driver) = self.identify(&path)?;
        if let Some(known) = self.all.iter().find(|image| image.name == name) {
            return Some(known.id.clone());
        }
        let image = self.add(&name, family, has_nvidia_driver);
        (image.architecture, image.owner) = (architecture.to_owned(), AMAZON.to_owned());
        Some(image.id.clone())
    }

    fn identify<'a>(&self, path: &[&'a str]) -> Option<(String, ImageFamily, &'a str, bool)> {
        let amazon_linux = |stem: String, wanted: &str| match wanted {
            "recommended" => Some(format!("{stem}-v{}", 20_260_101 + self.release)),
            pinned => pinned.starts_with(&format!("{stem}-v")).then(|| pinned.to_owned()),
        };
        match *path {
            ["eks", "optimized-ami", version, "amazon-linux-2023", architecture, variant, wanted] => {
                let exists = matches!(
                    (architecture, variant),
                    ("x86_64" | "arm64", "standard" | "nvidia") | ("x86_64", "neuron")
                );
                let name = amazon_linux(format!("amazon-eks-node-al2023-{architecture}-{variant}-{version}"), wanted)?;
                exists.then_some((name, ImageFamily::Al2023, architecture, variant == "nvidia"))
            }
            // EKS stopped building these after 1.32.
            ["eks", "optimized-ami", version, flavour, wanted] if version <= "1.32" => {
                let variant = flavour.strip_prefix("amazon-linux-2")?;
                let name = amazon_linux(format!("amazon-eks{variant}-node-{version}"), wanted)?;
                Some((name, ImageFamily::Al2, if variant == "-arm64" { "arm64" } else { "x86_64" }, variant == "-gpu"))
            }
            ["bottlerocket", variant, architecture @ ("x86_64" | "arm64"), wanted] => {
                let version = if wanted == "latest" { format!("1.{}.0", 63 + self.release) } else { wanted.to_owned() };
                let name = format!("bottlerocket-{variant}-{architecture}-v{version}");
                let exists = variant.starts_with(&format!("aws-k8s-{KUBERNETES_VERSION}"));
                exists.then_some((name, ImageFamily::Bottlerocket, architecture, variant.ends_with("-nvidia")))
            }
            _ => None,
        }
    }

    pub(super) fn describe(&self, request: &Value) -> Reply {
        let owners = strings(request, "/Owner");
        let visible = |image: &&Image| {
            let alias = if image.owner == AMAZON { "amazon" } else { "self" };
            let owned = owners.is_empty() || owners.contains(&alias) || owners.contains(&image.owner.as_str());
            owned && (image.deprecated_at.is_none() || alias == "self" || request["IncludeDeprecated"] == "true")
        };
        let describe = |image: &Image| {
            json!({
                "imageId": image.id, "name": image.name, "imageState": "available", "imageOwnerId": image.owner,
                "architecture": image.architecture, "creationDate": format!("{:.3}", image.created_at),
                "deprecationTime": image.deprecated_at.map(|time| format!("{time:.3}")),
                "rootDeviceName": "/dev/xvda", "platformDetails": LINUX, "tagSet": tag_set(&image.tags),
            })
        };
        IMAGES.answer(request, self.all.iter().filter(visible).map(describe))
    }
}
