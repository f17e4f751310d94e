//! Recognises distributed training, by `knowledge/training.toml`.

mod framework;
mod torchrun;
mod worker;

use std::sync::LazyLock;

use serde::Deserialize;

use crate::knowledge::built_in;
pub use framework::Framework;
pub use torchrun::Torchrun;
pub use worker::{Worker, WorkerPlace, rank_of_line};

#[derive(Deserialize)]
struct Knowledge {
    framework: Vec<Framework>,
    worker: worker::Known,
    torchrun: torchrun::Known,
}

static KNOWLEDGE: LazyLock<Knowledge> = LazyLock::new(|| built_in!("training"));
