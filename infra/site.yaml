# The policy of the demo's sites. Without a policy a site trains, but sends no captions.
# A real site keeps such a file as ./site.yaml. docs/sites.md explains it.

captions:
  # Flick writes its prompts from captions of the site's images. This line is the consent.
  # See first what they would say: fedfill site --name NAME --data DIR --preview
  send: true
  # The captioner, which runs at the site.
  model: pocket:captioner
  # Who may see captions, or the prompts made from them, besides the coordinator. The demo's
  # generator worker does. A run that uses OpenAI would also need api.openai.com here.
  outside_services: [workers]
  # A caption with one of these is held back whole.
  deny: [St. Anne, tattoo]

split:
  # The demo's coordinator has test data of its own. Leave this out to keep a fifth for testing.
  test: 0
