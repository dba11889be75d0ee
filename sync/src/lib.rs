//! Farside.
