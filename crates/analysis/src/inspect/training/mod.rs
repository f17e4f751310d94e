//! Recognises distributed training, by `knowledge/training.toml`.

mod framework;
mod torchrun;
mod worker;

pub use framework::Framework;
pub use torchrun::Torchrun;
pub use worker::{Worker, WorkerPlace, rank_of_line};
