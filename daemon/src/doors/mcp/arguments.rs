//! What each tool takes. The comments are what an agent reads.

use ramet_protocol::address::Address;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, FilePath};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

/// A branch or a checkpoint: `VOLUME/NAME`.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Ref(pub RefPath);

impl TryFrom<String> for Ref {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        Ok(Self((&text.parse::<Address>()?).into()))
    }
}

impl Ref {
    /// The name of another ref of this volume, given with or without the volume.
    pub fn sibling(&self, typed: Option<&str>) -> Result<Option<String>, Error> {
        typed
            .map(|typed| Address { volume: self.0.volume.clone(), reference: None }.sibling(typed))
            .transpose()
    }
}

/// Declares the arguments of tools that act on a ref.
macro_rules! arguments {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// A branch or a checkpoint, as VOLUME/NAME.
            #[serde(rename = "ref")]
            pub at: Ref,
            $($(#[$attribute])* pub $field: $type,)*
        }
    )*};
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Leave it out to list the volumes.
    pub volume: Option<String>,
}

arguments! {
    One {}
    Fork {
        /// Lower-case letters, digits and hyphens.
        name: String,
        /// Makes NAME-1 to NAME-count instead.
        count: Option<u32>,
    }
    Run {
        /// For `sh -c`. It starts in the top folder of the branch.
        command: String,
        /// It is killed after this long. By default 120, or never in the background.
        timeout_seconds: Option<u64>,
        /// Returns at once, with the id of a job: for servers and long builds.
        #[serde(default)]
        background: bool,
    }
    Job {
        /// Leave it out to list the jobs.
        id: Option<u64>,
        /// Ends the job first.
        #[serde(default)]
        kill: bool,
    }
    Folder {
        /// From the top of the ref, which is the default.
        #[serde(default)]
        #[schemars(with = "String")]
        path: FilePath,
        #[serde(default)]
        recursive: bool,
    }
    Read {
        /// From the top of the ref.
        #[schemars(with = "String")]
        path: FilePath,
        /// The byte to start at, for the rest of a long file.
        #[serde(default)]
        offset: u64,
    }
    Write {
        /// From the top of the ref. Missing folders are made.
        #[schemars(with = "String")]
        path: FilePath,
        content: String,
    }
    Edit {
        /// From the top of the ref.
        #[schemars(with = "String")]
        path: FilePath,
        /// The exact text to replace, which must occur once.
        old: String,
        new: String,
        /// Replaces it wherever it occurs.
        #[serde(default)]
        all: bool,
    }
    Checkpoint {
        /// By default one is chosen.
        name: Option<String>,
        #[serde(default)]
        message: String,
    }
    Rollback {
        /// A checkpoint's name. By default the last one, or else the start of the fork.
        to: Option<String>,
    }
    Diff {
        /// Another ref to compare with. By default it shows what a promote into main would land.
        against: Option<String>,
        /// Only these paths.
        #[serde(default)]
        #[schemars(with = "Vec<String>")]
        paths: Vec<FilePath>,
    }
    Link {
        port: u16,
    }
    Promote {
        /// The id of a diff of the whole ref. Nothing lands unless it is still just that.
        expect: String,
    }
}
