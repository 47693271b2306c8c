//! Choosing between English and Chinese text.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The language of alert text and pages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    En,
    Zh,
}

impl Language {
    /// Returns `en` for English and `zh` for Chinese.
    pub fn pick<T>(self, en: T, zh: T) -> T {
        match self {
            Language::En => en,
            Language::Zh => zh,
        }
    }
}

/// Formats the English or the Chinese sentence. Both are required, so that no translation is forgotten.
/// `translate` lists the variables that hold one of our English messages.
macro_rules! say {
    ($language:expr, $en:literal, $zh:literal $(, translate = [$($message:ident),+])? $(,)?) => {
        match $language {
            $crate::model::Language::En => format!($en),
            $crate::model::Language::Zh => {
                $($(let $message = $crate::model::Language::Zh.translate(&$message.to_string()).into_owned();)+)?
                format!($zh)
            }
        }
    };
}
pub(crate) use say;
