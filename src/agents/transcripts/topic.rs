//! What a text is about, as the hashes of its telling words.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

/// A topic keeps this many words. The rest of a long request or promise is pasted material.
const MOST_WORDS: usize = 32;

/// Words that could be said of any work.
const COMMON_EN: &str = "about afternoon after again ahead all already also and any are ask back been before both but can \
    check checking come continue could dig does doing done each end evening every few find finish first fix for friday \
    from get give going gonna good got handle hang has have hello help here hey hour how into investigate its just \
    keep know later leave let like look looking make many minute moment monday more morning much need news next not now \
    okay once one only out over please proceed progress put ready result right run saturday see send shortly should \
    some soon sorry start status still sunday sure take tell than thank that the their them then there these they \
    thing this those thursday tight time today together tomorrow tonight try tuesday update use wait want was way \
    wednesday week well were what when where which while why will with work working would yeah yes yet you your";
const COMMON_ZH: &str = "好的|收到|明白|没问题|马上|立刻|立即|这就|现在|稍等|稍后|回头|晚点|随后|待会|一会|尽快|今天|今晚|明天|明早|\
    后天|上午|下午|晚上|本周|下周|周[一二三四五六日末]|之前|之后|以后|然后|接下来|已经|继续|开始|安排|推进|处理|整理|检查|查看|\
    看看|一下|一遍|一次|结果|问题|情况|进展|进度|完成|告诉|通知|同步|回复|可以|需要|怎么样|怎么|什么|如何|这个|那个|麻烦|谢谢|\
    [我你您们們帮幫给給把去来來会會将將的了吗嗎呢吧啊呀好在是和与也都就再先还請请查看发發弄做完到个這这那有没]";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Topic(Vec<u32>);

/// FNV-1a. It is stored, so it must not change with the compiler.
fn hash(word: &str) -> u32 {
    word.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

pub fn is_han(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}')
}

pub(super) fn is_nudge(request: &str) -> bool {
    let words = [
        "go on",
        "go ahead",
        "continue",
        "proceed",
        "do it",
        "any ",
        "update",
        "status",
        "progress",
        "done",
        "yet",
        "well?",
        "and?",
        "继续",
        "繼續",
        "怎么样",
        "怎麼樣",
        "好了",
        "进展",
        "进度",
        "结果",
        "开始",
        "如何",
        "快点",
    ];
    let request = request.trim().to_lowercase();
    words.iter().any(|word| request.contains(word))
        || matches!(request.trim_end_matches(['.', '。', '!']), "ok" | "yes" | "?" | "？" | "好" | "好的")
}

fn stem(word: &str) -> &str {
    let shorter = ["ing", "ed", "es", "s", "e"].iter().find_map(|ending| word.strip_suffix(ending));
    shorter.filter(|stem| stem.len() >= 3).unwrap_or(word)
}

/// Gives the hash of each telling word: English words by their stems, and Chinese by each pair of characters.
fn words(text: &str, mut each: impl FnMut(u32)) {
    static COMMON: LazyLock<HashSet<&str>> = LazyLock::new(|| COMMON_EN.split_whitespace().map(stem).collect());
    static BREAKS: LazyLock<Regex> = LazyLock::new(|| Regex::new(COMMON_ZH).expect("a test compiles it"));
    let text = text.to_lowercase();
    let latin = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.len() >= 3).map(stem);
    for word in latin.filter(|word| !COMMON.contains(word)) {
        each(hash(word));
    }

    for run in text.split(|c| !is_han(c)).filter(|run| !run.is_empty()).flat_map(|run| BREAKS.split(run)) {
        // Each of these characters has three bytes.
        let pairs = (run.len() / 3).saturating_sub(1);
        for pair in 0..pairs {
            each(hash(&run[pair * 3..][..6]));
        }
    }
}

impl Topic {
    pub fn of(text: &str) -> Topic {
        let mut topic = Topic::default();
        topic.extend(text);
        topic
    }

    pub(super) fn extend(&mut self, text: &str) {
        words(&text[..text.floor_char_boundary(1000)], |word| self.add(word));
    }

    fn add(&mut self, word: u32) {
        if self.0.len() < MOST_WORDS && !self.0.contains(&word) {
            self.0.push(word);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_within(&self, words: &Vocabulary) -> bool {
        self.0.iter().all(|word| words.0.contains(word))
    }

    /// Whether enough of its words are among these: one of up to three, else two.
    pub fn is_among(&self, words: &Vocabulary) -> bool {
        let needed = if self.0.len() > 3 { 2 } else { 1 };
        self.0.iter().filter(|word| words.0.contains(word)).count() >= needed
    }
}

/// All the telling words of some texts.
#[derive(Default)]
pub struct Vocabulary(HashSet<u32>);

impl Vocabulary {
    pub fn of<'a>(topic: &Topic, texts: impl IntoIterator<Item = &'a str>) -> Vocabulary {
        let mut all: HashSet<u32> = topic.0.iter().copied().collect();
        for text in texts {
            words(text, |word| {
                all.insert(word);
            });
        }
        Vocabulary(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_telling_words_make_a_topic() {
        for empty in ["Any update?", "ok, go ahead please", "好的，马上处理", "我去帮你查一下", "怎么样了？继续"]
        {
            assert!(Topic::of(empty).is_empty(), "{empty}");
        }
        let meets = |topic, text| Topic::of(topic).is_among(&Vocabulary::of(&Topic::default(), [text]));
        assert!(meets("I'll send the invoices tonight", "python export_invoice.py"));
        assert!(meets("明天把周报发给你", "写入 周报.md"));
        assert!(!meets("I'll send the invoices tonight", "send the weather tonight"));
        assert!(!meets("明天把周报发给你", "明天的天气发给你"));
    }
}
