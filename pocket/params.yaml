seed: 0

# Debian packages, and the files taken from each. Only fonts of even stroke width are of use,
# because every glyph is thinned to its centre line and then inked again.
fonts:
  hand:
    fonts-breip: [Breip.ttf]
    fonts-bwht:
      - BecauseWeBuild-Regular.otf
      - BecauseWeConnect-Regular.otf
      - BecauseWeCreate-Regular.otf
      - BecauseWeLearn-Regular.otf
      - BecauseWeMentor-Regular.otf
      - BecauseWeOrganize-Regular.otf
    fonts-comic-neue: [ComicNeue-Regular.otf]
    fonts-dancingscript: [DancingScript-Regular.otf]
    fonts-dkg-handwriting: [dkg.ttf]
    fonts-dustin: [Domestic_Manners.ttf, El_Abogado_Loco.ttf, Junkyard.ttf]
    fonts-havana: [Havana-Regular.otf]
    fonts-humor-sans: [Humor-Sans.ttf]
    fonts-kaushanscript: [KaushanScript-Regular.otf]
    fonts-kiloji: [kiloji.ttf]
    fonts-klee: [KleeOne-Regular.ttf]
    fonts-kouzan-mouhitsu: [kouzan-mouhitsu.ttf]
    fonts-kristi: [Kristi.ttf]
    fonts-leckerli-one: [LeckerliOne-Regular.ttf]
    fonts-nanum-extra: [NanumBarunpenR.ttf, NanumBrush.ttf, NanumPen.ttf]
    fonts-navilu: [Navilu.ttf]
    fonts-rufscript: [Rufscript010.ttf]
    fonts-seto: [setofont.ttf]
    fonts-sjfonts: [Delphine.ttf, SteveHand.ttf]
    fonts-smc-chilanka: [Chilanka-Regular.otf]
    fonts-tlwg-purisa-otf: [Purisa.otf]
    fonts-tomsontalks: [TomsonTalks.ttf]
    fonts-yozvox-yozfont-standard-kana: [YOzRS_.ttf]
    fonts-yusei-magic: [YuseiMagic-Regular.ttf]
  print:
    fonts-beteckna: [Beteckna.ttf]
    fonts-comfortaa: [Comfortaa-Light.ttf]
    fonts-dejavu-core: [DejaVuSans.ttf]
    fonts-dosis: [Dosis-Book.otf]
    fonts-jura: [Jura-Light.otf]
    fonts-ocr-b: [OCRB.otf]
    fonts-quicksand: [Quicksand-Light.ttf]
    fonts-routed-gothic: [routed-gothic.ttf]
    fonts-tlwg-sawasdee-otf: [Sawasdee.otf]
    fonts-tuffy: [Tuffy.ttf]

corpus: {images: 120000, hand_share: 0.85}
autoencoder: {steps: 3500, batch: 32, rate: 0.003}
text_encoder: {steps: 2000, batch: 64, rate: 0.002}
unet: {steps: 10000, batch: 64, rate: 0.002}
captioner: {steps: 4000, batch: 64, rate: 0.001}
clip: {steps: 4500, batch: 64, rate: 0.001}
