//! unlaunched
