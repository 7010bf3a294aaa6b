//! Recognises and masks secrets.
