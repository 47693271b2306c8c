//! One target that hangs or is crowded must not hurt the others.
