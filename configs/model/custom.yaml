# Your own fit function: model.fit=package.module:function
defaults: [custom_schema]
