# Dansena et al.'s 30-17-1 network.
defaults: [paper_mlp_schema]
