# Your own function that returns a WordSet: data.loader=package.module:function
defaults: [custom_schema]
