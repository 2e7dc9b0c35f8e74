//! Launch templates.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Object;
use crate::aws::account::{Account, LaunchTemplate};
use crate::aws::wire::{Listing, Refusal, Reply, check_tags, require, tag_set, tags_for};

const NAME_NOT_FOUND: &str = "InvalidLaunchTemplateName.NotFoundException";
const ID_NOT_FOUND: &str = "InvalidLaunchTemplateId.NotFound";

const TEMPLATES: Listing = Listing {
    element: "launchTemplates",
    filters: &[("launch-template-name", "/launchTemplateName")],
    lookups: &[
        ("/LaunchTemplateName", "/launchTemplateName", NAME_NOT_FOUND),
        ("/LaunchTemplateId", "/launchTemplateId", ID_NOT_FOUND),
    ],
    page_sizes: 1..=200,
};

impl Account {
    /// The template that `named` refers to by `LaunchTemplateId` or `LaunchTemplateName`.
    pub(in crate::aws) fn launch_template(&self, named: &Value) -> Result<&LaunchTemplate, Refusal> {
        let (id, name) = (named.text("/LaunchTemplateId"), named.text("/LaunchTemplateName"));
        let code = if id.is_empty() { NAME_NOT_FOUND } else { ID_NOT_FOUND };
        let found = self.launch_templates.iter().find(|template| template.id == id || template.name == name);
        found.ok_or_else(|| Refusal::new(code, format!("The launch template {id}{name} does not exist.")))
    }
}

pub(super) fn user_data(template: &Value) -> Result<String, Refusal> {
    let malformed = |why| Refusal::new("InvalidUserData.Malformed", why);
    let bytes = BASE64_STANDARD.decode(template.text("/UserData")).map_err(|_| malformed("Invalid BASE64"))?;
    if bytes.len() > 16_384 {
        return Err(malformed("User data is limited to 16384 bytes"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn create(account: &mut Account, request: &Value) -> Reply {
    let (name, data) = (request.text("/LaunchTemplateName"), &request["LaunchTemplateData"]);
    let is_legal = |character: char| character.is_ascii_alphanumeric() || "().-/_".contains(character);
    let is_valid = (3..=128).contains(&name.len()) && name.chars().all(is_legal);
    require(is_valid, "InvalidLaunchTemplateName.MalformedException", name)?;
    let is_new = account.launch_template(request).is_err();
    require(is_new, "InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use.")?;
    user_data(data)?;
    check_tags(&tags_for(request, "launch-template"))?;
    let template = LaunchTemplate {
        id: account.new_id("lt"),
        name: name.to_owned(),
        tags: tags_for(request, "launch-template"),
        data: data.clone(),
        created_at: Timestamp::now(),
    };
    Ok(json!({"launchTemplate": summary(account.launch_templates.push_mut(template))}))
}

pub(super) fn describe(account: &Account, request: &Value) -> Reply {
    TEMPLATES.answer(request, account.launch_templates.iter().map(summary))
}

pub(super) fn delete(account: &mut Account, request: &Value) -> Reply {
    let deleted = summary(account.launch_template(request)?);
    account.launch_templates.retain(|template| deleted["launchTemplateId"] != template.id);
    Ok(json!({"launchTemplate": deleted}))
}

fn summary(template: &LaunchTemplate) -> Value {
    json!({
        "launchTemplateId": template.id, "launchTemplateName": template.name, "tagSet": tag_set(&template.tags),
        "createTime": template.created_at.to_string(), "defaultVersionNumber": 1, "latestVersionNumber": 1,
    })
}
