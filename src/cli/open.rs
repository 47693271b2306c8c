//! `open`: prints a link that signs a browser in.

use reqwest::Method;

use super::{
    Common, Done, Exit,
    client::{Client, NO_BODY},
    output,
};
use crate::api::SignInLink;

pub(super) async fn run(common: &Common) -> Done {
    let client = Client::of_admin(common)?;
    let mut link: SignInLink = client.call(Method::POST, "sign-in-links", NO_BODY).await?.value;
    link.url = client.absolute(&link.url);

    if common.json {
        output::json(&link);
    } else {
        output::line(link.url);
        output::remark("Open this link to sign in. It works once, within 5 minutes.");
    }
    Ok(Exit::Success)
}
