//! `open`: a link that signs a browser in.

use reqwest::Method;

use super::{Common, Done, Exit, client::Client, output};

pub(super) async fn run(common: &Common) -> Done {
    let client = Client::of_admin(common)?;
    let mut link = client.call(Method::POST, "sign-in-links", None).await?;
    let url = client.absolute(&output::text(&link["url"]));
    if common.json {
        link["url"] = url.into();
        output::json(&link);
    } else {
        output::line(url);
        output::remark("Open this link to sign in. It works once, within 5 minutes.");
    }
    Ok(Exit::Success)
}
