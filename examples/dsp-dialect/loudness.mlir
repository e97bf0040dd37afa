func.func @main(%frames: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %window = dsp.window : !dsp.window<hann, 8>
  %louder = dsp.gain %frames by 9.0 dB : tensor<?x8xf32>
  %softer = dsp.gain %louder by -3.0 dB : tensor<?x8xf32>
  %tapered = dsp.taper %softer with %window : (tensor<?x8xf32>, !dsp.window<hann, 8>) -> tensor<?x8xf32>
  %loudness = dsp.decibels %tapered : tensor<?x8xf32>
  return %loudness : tensor<?x8xf32>
}
