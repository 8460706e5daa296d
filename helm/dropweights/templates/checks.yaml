{{- if and .Values.demo .Values.models.volume }}
{{- fail "demo and models.volume are both set; choose one" }}
{{- end }}
{{- if and .Values.models.volume (not (or .Values.models.pins .Values.models.followPromotions)) }}
{{- fail "models.volume needs models.pins, such as --set models.pins.NAME=1, or models.followPromotions; otherwise a new pod would serve whichever version is newest" }}
{{- end }}
{{- if regexMatch "[:@][^/]*$" .Values.image.repository }}
{{- fail "image.repository ends in a tag or digest; give that as image.tag" }}
{{- end }}
