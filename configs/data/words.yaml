# A CSV with image,x0,y0,x1,y1,pen: data.path=words.csv
defaults: [words_schema]
