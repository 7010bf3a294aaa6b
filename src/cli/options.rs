//! The policy options that most commands share.
