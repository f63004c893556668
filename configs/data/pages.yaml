# Scans or photos with no labels: data.path=FOLDER, or data.path=[A,B]
defaults: [pages_schema]
