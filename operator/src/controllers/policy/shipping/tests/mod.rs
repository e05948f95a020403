//! Tables of the decision about a policy's shipping.

mod pods;
mod scene;
mod status;
mod windows;
