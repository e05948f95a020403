//! Repositories that released versions wrote.
