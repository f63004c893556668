# One subfolder of word images for each pen: data.path=FOLDER
defaults: [crops_schema]
