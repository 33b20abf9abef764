complete --keep-order --exclusive --command kova --arguments "(KOVA_COMPLETE=fish kova -- (commandline --current-process --tokenize --cut-at-cursor) (commandline --current-token))"
