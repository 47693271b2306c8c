source <(roundsman completions bash)
