//! The end-to-end tests: one module for each topic, in one binary so that it links once.

mod check;
mod healthy;
mod hidden;
mod inspect;
mod lab;
mod libraries;
mod repair;
