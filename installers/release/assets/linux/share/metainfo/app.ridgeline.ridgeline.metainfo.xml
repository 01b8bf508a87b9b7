<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>app.ridgeline.ridgeline</id>
  <name>Ridgeline</name>
  <summary>Run language models at their best on this computer</summary>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      Ridgeline charts speed against quality for your hardware, downloads the model file that suits it,
      and runs it with llama.cpp on your GPU or CPU. Gauges show speed and memory as you chat.
    </p>
  </description>
  <launchable type="desktop-id">ridgeline.desktop</launchable>
  <provides>
    <binary>ridgeline</binary>
    <mediatype>application/x-gguf</mediatype>
  </provides>
  <content_rating type="oars-1.1"/>
  <releases>
    <release version="@VERSION@" date="@DATE@"/>
  </releases>
</component>
