roundsman completions fish | source
