//! Mail through a real Postfix: recipients that fail alone, and the HELO name.
