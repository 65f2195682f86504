//! The address of each view.

use maud::Render;
use ramet_protocol::FilePath;
use ramet_protocol::address::escape;
use ramet_protocol::refs::RefPath;

pub const HOME: &str = "/ui/";

#[derive(Clone)]
pub struct Url(pub String);

impl Url {
    pub fn home() -> Self {
        Self(HOME.into())
    }

    pub fn volume(volume: &str, rest: &str) -> Self {
        Self(format!("{HOME}v/{}{rest}", escape(volume)))
    }

    pub fn of(at: &RefPath, rest: &str) -> Self {
        Self::named(&at.volume, &at.reference, rest)
    }

    pub fn named(volume: &str, name: &str, rest: &str) -> Self {
        Self::volume(volume, &format!("/r/{}{rest}", escape(name)))
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        Self(format!(
            "{}{}{name}={}",
            self.0,
            if self.0.contains('?') { '&' } else { '?' },
            escape(value.to_string())
        ))
    }

    pub fn with_some(&self, name: &str, value: Option<impl ToString>) -> Self {
        value.map_or_else(|| self.clone(), |value| self.with(name, value))
    }

    pub fn with_path(&self, name: &str, path: &[u8]) -> Self {
        self.with(name, String::from(FilePath(path.into())))
    }
}

impl Render for Url {
    fn render_to(&self, buffer: &mut String) {
        self.0.render_to(buffer);
    }
}
