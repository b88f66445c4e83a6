//! A container's configuration: how its program starts, and what its layers hold.

use std::{collections::BTreeMap, io};

use serde::{Deserialize, Serialize};

use crate::error::invalid;

#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    #[serde(rename = "config")]
    pub start: Option<Start>,
    pub rootfs: Layers,
}

#[derive(Deserialize)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
}

impl Platform {
    pub fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64"
    }
}

#[derive(Deserialize)]
pub struct Layers {
    pub diff_ids: Option<Vec<String>>,
}

/// Docker writes `null` for what is not set.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Start {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
    pub volumes: Option<BTreeMap<String, serde_json::Value>>,
}

impl Config {
    pub fn check(&self) -> io::Result<()> {
        let Platform { os, architecture } = &self.platform;
        if !self.platform.is_ours() {
            return invalid(format_args!(
                "it is for {os}/{architecture}, and pageblind runs linux/amd64"
            ));
        }
        let entries = self.start.iter().flat_map(|start| &start.env).flatten();
        let is_sound = |entry: &str| entry.find('=') > Some(0) && !entry.contains('\0');
        match entries.into_iter().find(|entry| !is_sound(entry)) {
            Some(entry) => invalid(format_args!("its variable {entry:?} is not NAME=VALUE")),
            None => Ok(()),
        }
    }
}
