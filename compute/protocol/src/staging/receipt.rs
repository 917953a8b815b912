//! The receipt on the output of a workflow's step: what made it, and what it held then.
//!
//! The receipt is an extended attribute that is set before the output is published. So the output
//! never lacks it, even if the workflow's own process has died meanwhile, and it goes when the
//! output does.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use keelfs_client::{Client, Result, Status};

use super::tree::{walk, xattr};
use crate::wire::Spec;

/// The property in which a workflow passes a step's recipe to whoever publishes the output.
pub const RECIPE_KEY: &str = "workflow.step.recipe";
/// The attribute's value is the version, the digest of the contents and the recipe, separated by
/// spaces.
const XATTR: &str = "user.keelfs.step";
const VERSION: &str = "1";

pub struct Receipt {
    pub recipe: String,
    /// No file has been added, removed, replaced or written to. A copy of the output is not intact.
    pub is_intact: bool,
}

pub(super) fn recipe_of(spec: &Spec) -> Option<String> {
    spec.properties.get(RECIPE_KEY).cloned()
}

pub(super) async fn write(client: &Client, output: &Path, recipe: &str) -> Result<()> {
    let contents = digest_of_contents(client, output).await?;
    client.set_xattr(output, XATTR, format!("{VERSION} {contents} {recipe}")).await
}

/// The receipt on `output`, or `None` if it has no receipt of this version.
pub async fn read(client: &Client, output: &Path) -> Result<Option<Receipt>> {
    let value = xattr(client, output, XATTR).await?.unwrap_or_default();
    let text = String::from_utf8_lossy(&value);
    let [VERSION, contents, recipe] = Vec::from_iter(text.splitn(3, ' '))[..] else {
        return Ok(None);
    };
    let is_intact = contents == digest_of_contents(client, output).await?;
    Ok(Some(Receipt { recipe: recipe.into(), is_intact }))
}

/// A digest that changes with any change to the files. It needs to read no data: an inode number is
/// never reused, and every write raises a file's length or its count of overwrites.
async fn digest_of_contents(client: &Client, output: &Path) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    walk(client, output, |path, &Status { inode, length, overwrites, .. }| {
        hasher.update(path.as_os_str().as_bytes()).update(&[0]);
        hasher.update([inode, length, overwrites].map(u64::to_be_bytes).as_flattened());
        Ok(())
    })
    .await?;
    Ok(hasher.finalize().to_string())
}
