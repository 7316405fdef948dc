[[- /* pannier.settings with the modes that a pack has: it can run both jobs of split mode at once. */ -]]
[[- define "pannier.pack" ]]
  [[- template "pannier.settings" (set . "modes" (list "monolith" "split")) ]]
[[- end ]]
