# The IDRBT cheques, with the word boxes that inkml ships: data.path=FOLDER
defaults: [idrbt_schema]
